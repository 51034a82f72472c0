# docker compose -f deploy/compose/compose.yaml up --build
# On loopback: vLLM at 8000, Grafana at 3000, Prometheus at 9090, Alertmanager at 9093 and the monitor at 9471.
# The page's password: docker compose -f deploy/compose/compose.yaml exec monitor cat /etc/latentwatch-access/read-token
name: latentwatch

x-latentwatch: &latentwatch
  build: ../..
  read_only: true
  cap_drop: [ALL]

services:
  install-tap:
    <<: *latentwatch
    entrypoint: [sh, -c, "latentwatch install-tap /opt/latentwatch-tap || true"]
    volumes: ["tap:/opt/latentwatch-tap", "socket:/run/latentwatch"]

  vllm:
    image: vllm/vllm-openai:v0.36.0
    entrypoint:
      - sh
      - -c
      - PYTHONPATH=$${PYTHONPATH:+$$PYTHONPATH:}/opt/latentwatch-tap exec vllm serve "$$0" "$$@"
      - ${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
    depends_on:
      install-tap: {condition: service_completed_successfully}
    environment:
      LATENTWATCH_TARGET: unix:///run/latentwatch/socket
      HF_TOKEN:
    volumes: ["tap:/opt/latentwatch-tap:ro", "socket:/run/latentwatch", "models:/root/.cache"]
    ports: ["127.0.0.1:8000:8000"]
    shm_size: 2gb
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: 1, capabilities: [gpu]}]

  monitor:
    <<: *latentwatch
    restart: unless-stopped
    environment:
      LATENTWATCH_LISTEN: unix:///run/latentwatch/socket
      LATENTWATCH_SOCKET_MODE: "660" # so that the socket alone lets vLLM's container change nothing
      LATENTWATCH_CANARY_URL: http://vllm:8000
      LATENTWATCH_EXTERNAL_URL: http://127.0.0.1:9471
    volumes: ["socket:/run/latentwatch", "state:/var/lib/latentwatch", "secrets:/etc/latentwatch-access"]
    ports: ["127.0.0.1:9471:9471"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../../helm/latentwatch/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro
    ports: ["127.0.0.1:9090:9090"]

  alertmanager:
    image: prom/alertmanager:v0.28.1
    volumes:
      - ./alertmanager.yaml:/etc/alertmanager/alertmanager.yml:ro
      - ../alertmanager.tmpl:/etc/alertmanager/latentwatch/latentwatch.tmpl:ro
    ports: ["127.0.0.1:9093:9093"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/latentwatch/dashboard.json
    volumes:
      - ./grafana-datasource.yaml:/etc/grafana/provisioning/datasources/prometheus.yaml:ro
      - ../../helm/latentwatch/files/dashboard.json:/etc/latentwatch/dashboard.json:ro
    ports: ["127.0.0.1:3000:3000"]

volumes:
  tap:
  socket:
  state:
  secrets:
  models:
