# From the project's root: docker build -t robfed -f deploy/Dockerfile .
ARG BASE_IMAGE=python:3.11-slim
FROM ${BASE_IMAGE}

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src

# The dependencies get a layer of their own, which outlasts changes to the code.
# EXTRAS names optional ones, with commas between: --build-arg EXTRAS=torch
ARG EXTRAS=
COPY pyproject.toml deploy/requirements.py ./
RUN python requirements.py "$EXTRAS" >requirements.txt \
    && pip install --quiet --requirement requirements.txt

COPY . .
RUN pip install --quiet --no-deps .

# A new volume takes its owner and mode from the folder that it is mounted on. /kits is the demo's.
RUN install --directory --owner 10001 --mode 700 /kit /kits/coordinator $(seq -f /kits/client-%02g 16) \
    && install --directory --owner 10001 --mode 1777 /results

ENV HOME=/tmp OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
USER 10001:10001
WORKDIR /results
ENTRYPOINT ["robfed"]
