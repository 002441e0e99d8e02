FROM python:3.11-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends g++ make && rm -rf /var/lib/apt/lists/*
RUN python -m venv /opt/promptmill
ENV PATH=/opt/promptmill/bin:$PATH PIP_NO_CACHE_DIR=1
# PyPI's torch for Linux is a CUDA build of several GB.
RUN pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
COPY . /source
# Without the variable, a compiler error would silently give an image with the slow back end.
RUN PROMPTMILL_REQUIRE_NATIVE=1 pip install "/source[postgres,parquet,xlsx,documents]"

FROM python:3.11-slim-bookworm
# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 promptmill && install -d -o promptmill /cache
COPY --from=build /opt/promptmill /opt/promptmill
ENV PATH=/opt/promptmill/bin:$PATH HF_HOME=/cache/huggingface PROMPTMILL_CACHE_DIR=/cache/promptmill
USER 10001
WORKDIR /home/promptmill
EXPOSE 8000
ENTRYPOINT ["promptmill"]
CMD ["--help"]
