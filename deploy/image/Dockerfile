# From the top of the checkout:
#   docker build -f deploy/image/Dockerfile --target node -t kinhash-node .
#   docker build -f deploy/image/Dockerfile --target coordinator -t kinhash-coordinator .

# Any Debian image with Python 3.11 or later and its venv module.
ARG BASE=python:3.11-slim-bookworm

FROM ${BASE} AS build
# protoc finds its plug-ins on the PATH.
ENV PATH=$PATH:/opt/build/bin PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ONLY_BINARY=:all:
COPY deploy/image/requirements.txt deploy/image/build-requirements.txt /pins/
RUN python3 -m venv /opt/build \
 && /opt/build/bin/pip install --require-hashes -r /pins/build-requirements.txt \
 && python3 -m venv --without-pip /opt/kinhash \
 && /opt/build/bin/pip --python /opt/kinhash/bin/python install --require-hashes -r /pins/requirements.txt
COPY . /source
RUN /opt/build/bin/pip wheel --no-deps --no-build-isolation --no-index --wheel-dir /wheel /source \
 && /opt/build/bin/pip --python /opt/kinhash/bin/python install --quiet --no-index /wheel/*.whl \
 && /opt/kinhash/bin/python -I -c "import kinhash.hosting.node, kinhash.hosting.coordinator"

FROM ${BASE} AS runtime
COPY --from=build /opt/kinhash /opt/kinhash
# A new volume takes its owner from the folder that it covers.
RUN groupadd --gid 10001 kinhash \
 && useradd --uid 10001 --gid 10001 --no-create-home --shell /usr/sbin/nologin kinhash \
 && install -d -o 10001 -g 10001 -m 700 /var/lib/kinhash /data /out
ENV PATH=/opt/kinhash/bin:$PATH KINHASH_HOME=/var/lib/kinhash PYTHONUNBUFFERED=1
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /out
# No VOLUME: it would put the keys in a nameless one, which the next container does not get.

FROM runtime AS coordinator
COPY deploy/image/start-coordinator.sh /opt/kinhash/
ENV KINHASH_LISTEN=[::]:7443
EXPOSE 7443
HEALTHCHECK --interval=30s --timeout=15s --start-period=120s CMD ["kinhash", "coordinator", "health"]
CMD ["sh", "/opt/kinhash/start-coordinator.sh"]

FROM runtime AS node
ENV KINHASH_INVITE_FILE=/data/invite KINHASH_DATA_FOLDER=/data
# The pages listen here only once they are given a certificate and KINHASH_PAGES.
EXPOSE 7445
HEALTHCHECK --interval=30s --timeout=15s --start-period=120s CMD ["kinhash", "node", "health", "--ready"]
CMD ["kinhash", "node", "serve"]
