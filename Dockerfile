# The Python that the published figures were taken with. constraints.txt serves later ones too.
ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv --without-pip /opt/lahar \
    && python -m pip --python /opt/lahar/bin/python install --no-cache-dir --constraint constraints.txt .

FROM ${PYTHON_IMAGE}
COPY --from=build /opt/lahar /opt/lahar
ENV PATH=/opt/lahar/bin:$PATH
# nobody, by number, so that the kubelet can tell that it is not root.
USER 65534:65534
ENTRYPOINT ["lahar"]
CMD ["run"]
