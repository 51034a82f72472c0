# docker build -t latentwatch .   Add --build-arg EXTRAS=torch for the deep signals, `record` and `--device cuda`.
FROM python:3.11.14-slim AS build
ARG EXTRAS=""
COPY pyproject.toml README.md LICENSE requirements.lock /build/
COPY service /build/service
COPY kernels /build/kernels
# torch pins a Triton of its own.
RUN grep -v '^triton==' /build/requirements.lock > /build/constraints.txt
RUN python -m venv --without-pip /opt/latentwatch
RUN python -m pip --python /opt/latentwatch/bin/python install --no-cache-dir \
    --constraint /build/constraints.txt "/build/${EXTRAS:+[$EXTRAS]}"
RUN mkdir /build/state

FROM python:3.11.14-slim
ARG EXTRAS=""
# Triton compiles a launcher in C for each kernel.
RUN case "$EXTRAS" in *torch*) apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && \
    rm -r /var/lib/apt/lists/*;; esac
COPY --from=build /opt/latentwatch /opt/latentwatch
COPY --from=build --chown=65532:65532 /build/state /var/lib/latentwatch
# A new named volume takes the owner of the folder that it is mounted on.
COPY --from=build --chown=65532:65532 /build/state /opt/latentwatch-tap
COPY --from=build --chown=65532:65532 /build/state /run/latentwatch
COPY --from=build --chown=65532:65532 /build/state /etc/latentwatch-access
# Only those folders and with torch /tmp are written, so the root file system can be read-only.
# It runs as any user id, which then has no name or home of its own.
ENV PATH=/opt/latentwatch/bin:$PATH \
    HOME=/tmp \
    USER=latentwatch \
    PYTHONDONTWRITEBYTECODE=1 \
    OPENBLAS_NUM_THREADS=1 \
    LATENTWATCH_STATE_DIR=/var/lib/latentwatch \
    LATENTWATCH_SECRETS_DIR=/etc/latentwatch-access \
    LATENTWATCH_HTTP=:9471
USER 65532:65532
EXPOSE 9470 9471
ENTRYPOINT ["latentwatch"]
CMD ["serve"]
