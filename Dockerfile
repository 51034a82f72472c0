# docker build -t latentwatch:0.1.0 .   Add --build-arg EXTRAS=torch for `record`, `profile` and `--device cuda`.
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
COPY --from=build /opt/latentwatch /opt/latentwatch
COPY --from=build --chown=65532:65532 /build/state /var/lib/latentwatch
# A new named volume takes the owner of the folder that it is mounted on.
COPY --from=build --chown=65532:65532 /build/state /opt/latentwatch-tap
COPY --from=build --chown=65532:65532 /build/state /run/latentwatch
# Only the state folder and the socket's are written, so the root file system can be read-only.
ENV PATH=/opt/latentwatch/bin:$PATH \
    PYTHONDONTWRITEBYTECODE=1 \
    OPENBLAS_NUM_THREADS=1 \
    LATENTWATCH_STATE_DIR=/var/lib/latentwatch \
    LATENTWATCH_HTTP=0.0.0.0:9471
USER 65532:65532
EXPOSE 9470 9471
ENTRYPOINT ["latentwatch"]
CMD ["serve"]
