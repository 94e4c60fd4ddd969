# An image of sagastream and one app. From the repository's root:
#   docker build -f deploy/Dockerfile --build-arg APP=examples/checkout -t shop:1 .

FROM python:3.12-slim AS build
RUN python -m venv /opt/venv
COPY . /source
RUN /opt/venv/bin/pip install --no-cache-dir /source
ARG APP=examples/checkout
RUN if [ -f "/source/$APP/requirements.txt" ]; then \
      /opt/venv/bin/pip install --no-cache-dir -r "/source/$APP/requirements.txt"; \
    fi

FROM python:3.12-slim
ARG APP=examples/checkout
RUN useradd --uid 10001 --user-group --home-dir /var/lib/sagastream --create-home sagastream
COPY --from=build /opt/venv /opt/venv
COPY $APP /app
ENV PATH=/opt/venv/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    SAGASTREAM_APP=/app \
    SAGASTREAM_STATE=/var/lib/sagastream \
    SAGASTREAM_PROBES=0.0.0.0:8471
# By number, so that Kubernetes can tell that it isn't root.
USER 10001:10001
WORKDIR /var/lib/sagastream
EXPOSE 8470 8471
HEALTHCHECK --interval=10s --start-period=60s \
  CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8471/readyz', timeout=3)"]
ENTRYPOINT ["sagastream"]
CMD ["serve"]
