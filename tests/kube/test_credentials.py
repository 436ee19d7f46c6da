import asyncio
import base64
import json
import sys

import pytest
from kubernetes.config import incluster_config
from yarl import URL

from lahar import kube
from lahar.kube.credentials import load_credentials
from testbed.proxy import Answer

EXEC_VERSION = "client.authentication.k8s.io/v1"


async def who_am_i(client):
    review = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    return json.loads(review)["status"]["userInfo"]["username"].removeprefix("system:serviceaccount:default:")


async def who_connects(kubeconfig=None, master=None):
    async with kube.connect(kubeconfig, master, kube.RetryPolicy(attempts=1)) as client:
        return await who_am_i(client)


def plugin(script):
    return {"exec": {"apiVersion": EXEC_VERSION, "command": sys.executable, "args": ["-c", script]}}


class TokenPlugin:
    """A credential plugin that hands out the token in a file, and counts its runs."""

    def __init__(self, folder, token, **status):
        self._answer, self._runs, self._status = folder / "answer", folder / "runs", status
        self.user = plugin(f"open({str(self._runs)!r}, 'a').write('.'); print(open({str(self._answer)!r}).read())")
        self.hand_out(token)

    def hand_out(self, token):
        answer = {"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": {"token": token} | self._status}
        self._answer.write_text(json.dumps(answer))

    def break_down(self):
        self._answer.unlink()

    @property
    def runs(self):
        return len(self._runs.read_text())


@pytest.fixture
def kubeconfig(control_plane, tmp_path):
    return lambda **parts: control_plane.write_kubeconfig(tmp_path / "kubeconfig", **parts)


@pytest.fixture
def in_a_pod(control_plane, admin, tmp_path, monkeypatch):
    (tmp_path / "token").write_text(admin.service_account_token("scheduler"))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(control_plane.certificate))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", URL(control_plane.url).host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(URL(control_plane.url).port))


async def test_a_pod_uses_its_service_account(in_a_pod):
    assert await who_connects() == "scheduler"


async def test_the_kubeconfig_variable_is_a_list_of_files_and_wins_in_a_pod(in_a_pod, kubeconfig, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", f"~/missing:{kubeconfig()}")
    assert await who_connects() == "admin"


async def test_the_home_folder_is_the_last_place_to_look(kubeconfig, tmp_path):
    (tmp_path / ".kube").mkdir()
    kubeconfig().rename(tmp_path / ".kube/config")
    assert await who_connects() == "admin"


async def test_the_first_file_that_names_a_context_decides(kubeconfig, control_plane, admin, tmp_path, monkeypatch):
    weak = kubeconfig(user={"token": admin.service_account_token("weak")})
    strong = tmp_path / "strong"
    strong.write_text(control_plane.kubeconfig.read_text().replace("testbed", "strong"))
    (tmp_path / "undecided").write_text("current-context: ''")
    monkeypatch.setenv("KUBECONFIG", f"{tmp_path / 'undecided'}:{weak}:{strong}")
    assert await who_connects() == "weak"


async def test_a_kubeconfig_can_impersonate_a_user_with_groups_a_uid_and_extra_fields(kubeconfig, control_plane):
    extra = {"example.com/project": ["one", "two"], "scopes": ["view"]}
    other = {"as": "zoë", "as-uid": "42", "as-groups": ["red", "blue"], "as-user-extra": extra}
    async with kube.connect(kubeconfig(user={"token": control_plane.token} | other)) as client:
        review = await client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    groups = ["red", "blue", "system:authenticated"]
    assert json.loads(review)["status"]["userInfo"] == {
        "username": "zoë",
        "uid": "42",
        "groups": groups,
        "extra": extra,
    }


async def test_impersonation_holds_for_a_watch_and_after_a_new_login(kubeconfig, control_plane, tmp_path):
    tokens = TokenPlugin(tmp_path, "revoked")
    async with kube.connect(kubeconfig(user=tokens.user | {"as": "nobody"})) as client:
        tokens.hand_out(control_plane.token)
        with pytest.raises(kube.ApiError, match='User "nobody" cannot watch'):
            await anext(client.lines("/api/v1/namespaces?watch=true"))


def test_a_token_is_not_sent_over_plain_http(kubeconfig):
    path = kubeconfig(user={"token": "secret", "as": "nobody"})
    assert load_credentials(path, "http://127.0.0.1:8001").headers == [("Impersonate-User", "nobody")]


def test_the_environment_makes_no_exception_to_the_kubeconfigs_proxy(kubeconfig, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    assert load_credentials(kubeconfig(cluster={"proxy-url": "http://127.0.0.1:3128"}), None).proxy


async def test_master_replaces_the_kubeconfigs_server(kubeconfig, proxy):
    assert await who_connects(kubeconfig(), proxy.url) == "admin"
    assert proxy.count() == 1


async def test_a_client_certificate_is_presented(kubeconfig, control_plane):
    files = {"client-certificate-data": control_plane.certificate, "client-key-data": control_plane.key}
    user = {key: base64.b64encode(file.read_bytes()).decode() for key, file in files.items()}
    assert await who_connects(kubeconfig(user=user)) == "certified-admin"


@pytest.mark.parametrize("cluster", [{"certificate-authority": None}, {"tls-server-name": "someone-else"}], ids=str)
async def test_a_server_that_cannot_prove_itself_is_refused_unless_the_kubeconfig_says_not_to_check(
    kubeconfig, cluster
):
    with pytest.raises(kube.NoAnswerError, match="certificate verify failed"):
        await who_connects(kubeconfig(cluster=cluster))
    assert await who_connects(kubeconfig(cluster=cluster | {"insecure-skip-tls-verify": True})) == "admin"


async def test_a_rejected_token_is_read_again_from_its_file(connect, admin, proxy, tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text(admin.service_account_token("old") + "\n")
    async with connect(user={"tokenFile": str(token_file)}) as client:
        assert await who_am_i(client) == "old"
        token_file.write_text(admin.service_account_token("new") + "\n")
        proxy.inject(Answer(401))
        assert await who_am_i(client) == "new"


async def test_requests_that_are_rejected_together_share_one_reload(connect, control_plane, tmp_path):
    tokens = TokenPlugin(tmp_path, "revoked")
    async with connect(user=tokens.user) as client:
        tokens.hand_out(control_plane.token)
        assert set(await asyncio.gather(*(who_am_i(client) for _ in range(10)))) == {"admin"}
    assert tokens.runs == 2


async def test_a_token_that_is_rejected_twice_is_an_error(connect, proxy):
    async with connect(user={"token": "revoked"}) as client:
        with pytest.raises(kube.ApiError, match="401 Unauthorized"):
            await who_am_i(client)
    assert proxy.count() == 2


async def test_an_expiring_token_is_renewed_and_kept_while_the_plugin_fails(
    connect, admin, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr("lahar.kube.credentials.REFRESH_SECONDS", 0.01)
    tokens = TokenPlugin(tmp_path, admin.service_account_token("old"), expirationTimestamp="2020-01-01T00:00:00Z")
    async with connect(user=tokens.user) as client, asyncio.timeout(60):
        tokens.hand_out(admin.service_account_token("new"))
        while await who_am_i(client) != "new":
            await asyncio.sleep(0.01)
        caplog.clear()
        tokens.break_down()
        while "keeping the old token" not in caplog.text:
            await asyncio.sleep(0.01)
        assert await who_am_i(client) == "new"


@pytest.mark.parametrize(
    ("parts", "complaint"),
    [
        ({"user": plugin("raise SystemExit('please log in')")}, "the credential plugin failed: .*please log in"),
        ({"user": {"exec": {"apiVersion": EXEC_VERSION, "command": "./absent"}}}, "plugin failed: .*absent"),
        ({"user": {}}, "neither a token nor a client certificate"),
        ({"user": {"tokenFile": "absent"}}, "No such file.*absent"),
        ({"user": {"token": "two\nlines"}}, "the token must be one line"),
        ({"cluster": {"certificate-authority": "absent"}}, "does not exist.*absent"),
        ({"user": {"token": "t", "as-groups": ["red"]}}, "need a user name in `as`"),
        ({"user": {"token": "t", "as": "a", "as-groups": "red"}}, "Expected `array.*as-groups"),
        ({"user": {"token": "t", "as": "two\nlines"}}, "must be one line"),
        ({"user": {"token": "t", "as": " "}}, "must be one line"),
        ({"cluster": {"insecure-skip-tls-verify": "false"}}, "Expected `bool.*insecure-skip-tls-verify"),
        ({"cluster": {"server": None}}, "the server's address must be like https://"),
    ],
)
async def test_unusable_credentials_are_an_error_before_anything_is_sent(kubeconfig, parts, complaint):
    path = kubeconfig(**parts)
    with pytest.raises(kube.CredentialsError, match=f"^kubeconfig {path}: .*{complaint}"):
        await who_connects(path)


MISINDENTED = """
current-context: c
contexts: [{name: c, context: {cluster: c, user: u}}]
users: [{name: u, token: secret}]
"""


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (None, "no such file"),
        ("", "is empty"),
        ("clusters: [", "line 1"),
        ("just some text", "not laid out as a kubeconfig"),
        ("kind: Config", "current-context"),
        (MISINDENTED, "Expected key user"),
    ],
)
async def test_a_broken_kubeconfig_gets_one_line_that_names_it_and_no_secret(tmp_path, text, complaint):
    path = tmp_path / "kubeconfig"
    if text is not None:
        path.write_text(text)
    with pytest.raises(kube.CredentialsError, match=f"^kubeconfig {path}: .*{complaint}.*$") as error:
        await who_connects(path)
    assert "secret" not in str(error.value)
