
// Starts the sections, and keeps a live page fresh.

const REFRESH_EVERY = 2000;
const LONGEST_WAIT = 20000;

const sections = all("section:has(> .body)", document);
const refresh = document.querySelector("#refresh");
/** The parts that a refresh replaces, each with its text as the server sent it. Only a live page needs them. */
const parts = new Map((refresh ? all("[data-part]", document) : []).map((part) => [part.dataset.part, { part, html: part.innerHTML }]));
const shows = new Map();

function read(section) {
  shows.set(section, (section.id === "nodes" ? readMap : readListings)(section));
}

/** The filters and menus, each with the name under which a live page keeps its value in the address. */
const controls = all(".head :is(input, select)", document).map((control) => [control.id || control.closest("section").id, control]);

function setControl(control, value) {
  control.value = value;
  if (control.selectedIndex < 0) control.selectedIndex = 0;
}

function keepControlsInAddress() {
  const changed = controls.filter(([, control]) => (control.options ? control.selectedIndex : control.value));
  const address = new URL(location);
  address.search = new URLSearchParams(changed.map(([name, control]) => [name, control.value]));
  history.replaceState(null, "", address);
}

/** Takes over the parts of a newer page that differ. The reader's choices, focus and place in the page stay. */
function takeOver(newer) {
  const { scrollX, scrollY } = window;
  const focused = { section: document.activeElement.closest("section"), key: document.activeElement.dataset.key };
  const keyed = (section, key) => all("[data-key]", section).find((each) => each.dataset.key === key);
  const changed = new Set();
  for (const fresh of all("[data-part]", newer)) {
    const known = parts.get(fresh.dataset.part);
    const html = fresh.innerHTML;
    if (!known || known.html === html) continue;
    const { part } = known;
    const [value, ticked] = [part.value, all("input:checked", part).map((box) => box.dataset.key)];
    known.html = html;
    part.replaceChildren(...fresh.childNodes);
    if (part.options) setControl(part, value);
    for (const box of all("input", part)) box.checked = ticked.includes(box.dataset.key);
    if (part.matches(".body")) read(part.closest("section"));
    changed.add(part.closest("section"));
  }
  for (const section of changed) shows.get(section)?.();
  if (focused.key !== undefined && changed.has(focused.section)) keyed(focused.section, focused.key)?.focus({ preventScroll: true });
  document.title = newer.title;
  document.querySelector("h1 span").textContent = newer.querySelector("h1 span").textContent;
  if (window.scrollY !== scrollY) scrollTo(scrollX, scrollY);
}

/** Says whether the page should stay as it is. Text that is selected would otherwise vanish before it was copied. */
const isHeld = () => document.hidden || !refresh.checked || !getSelection().isCollapsed;

async function keepFresh() {
  const unreachable = document.querySelector("#unreachable");
  for (let version = ""; ; ) {
    await new Promise((later) => setTimeout(later, REFRESH_EVERY));
    document.querySelector("#held").hidden = getSelection().isCollapsed || !refresh.checked;
    if (isHeld()) continue;
    let problem = "";
    try {
      const headers = { "If-None-Match": version };
      const answer = await fetch(location.pathname, { headers, cache: "no-store", signal: AbortSignal.timeout(LONGEST_WAIT) });
      const text = await answer.text();
      if (answer.ok && !isHeld()) {
        takeOver(new DOMParser().parseFromString(text, "text/html"));
        version = answer.headers.get("ETag");
      } else if (!answer.ok && answer.status !== 304) {
        problem = text.slice(0, 200).trim();
      }
    } catch {
      problem = "Lahar does not answer. It may have stopped, or the port-forward may have ended.";
    }
    const warning = problem && `${problem} This is the cluster as of ${document.querySelector("time").textContent}.`;
    if (unreachable.textContent !== warning) unreachable.textContent = warning;
  }
}

document.documentElement.classList.add("has-script");
for (const [name, control] of refresh ? controls : []) {
  const value = new URLSearchParams(location.search).get(name);
  if (value !== null) setControl(control, value);
  control.addEventListener("input", keepControlsInAddress);
}
for (const section of sections) {
  read(section);
  shows.get(section)();
  section.addEventListener("input", () => shows.get(section)());
}
for (const map of all("#map", document)) followKeys(map);
addEventListener("resize", () => sections.filter(({ id }) => id !== "nodes").forEach((section) => shows.get(section)()));
if (refresh) keepFresh();
