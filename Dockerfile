FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/sendonce \
    && /opt/sendonce/bin/pip install --no-cache-dir --only-binary :all: -c constraints.txt .

FROM python:3.13-slim
COPY --from=build /opt/sendonce /opt/sendonce
ENV PATH=/opt/sendonce/bin:$PATH \
    SENDONCE_HTTP__HOST=0.0.0.0
# This user has no home. So without database_url a start fails, and never keeps the ledger in a
# layer that is thrown away with the container.
USER 10001:10001
EXPOSE 8090
HEALTHCHECK --interval=15s --timeout=10s --start-period=60s CMD ["python", "-c", \
    "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.getenv('SENDONCE_HTTP__PORT') or 8090)); c.request('GET', '/healthz'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["sendonce"]
CMD ["serve"]
