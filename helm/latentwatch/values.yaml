# docs/kubernetes.md explains the choices.

# sidecar: a monitor in each vLLM pod, over a Unix socket. shared: one monitor for all pods, over authenticated TCP.
topology: sidecar

# Built from the project's Dockerfile.
image:
  repository: latentwatch
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# A stock vLLM with the tap. Turn it off to attach to a Deployment of your own.
vllm:
  enabled: true
  image: vllm/vllm-openai:v0.32.0
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  args: []
  replicas: 1
  env: [] # these replace the chart's own of the same name
  apiKeySecret: "" # a Secret with the key `key`; the canaries use it too
  cacheClaim: "" # a claim for downloaded models and compiled graphs; ReadWriteMany for several replicas
  resources:
    limits:
      nvidia.com/gpu: 1
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}

tap:
  sampleRate: 10 # requests a second, for each engine
  layers: [] # beside the final one; by default those at 1/4, 1/2 and 3/4 of the depth
  keywords: false # send words of the prompts to the monitor, for incidents' keywords; see docs/incidents.md

monitor:
  learnFor: 86400 # seconds; it gives only notices meanwhile
  learnRequests: 3000
  alertAfter: 300
  falseNoticesPerDay: 1
  canaries:
    enabled: true
    urls: [] # by default the pod's own vLLM, or in the shared topology every pod of this chart's
  # Built through the canaries' URLs, once for each revision; docs/signature-files.md says what that costs vLLM.
  signatures:
    enabled: true
    rate: 2 # requests a second, one at a time
  # Where people reach the monitor's page, for the links in alerts. By default its address within the cluster.
  # Each sidecar has its own page: $(POD_NAME) and $(POD_IP) stand for its pod's.
  externalUrl: ""
  env: [] # any other setting of docs/settings.md
  # For four layers of width 4,096; docs/performance.md has the measurements.
  resources:
    requests:
      cpu: 200m
      memory: 2Gi
    limits:
      memory: 2Gi

# Baselines, and learning under way. It is kept when the release is removed.
storage:
  existingClaim: ""
  accessMode: ReadWriteOnce # several sidecars need ReadWriteMany
  size: 5Gi
  storageClassName: ""

# Secrets with the key `url`, since such a URL often carries a signature.
baseline:
  urlSecret: "" # watch against the baseline there and learn nothing; sidecars then need no volume
  publishSecret: "" # PUT each learned baseline there

shared:
  tokenSecret: "" # a Secret with the key `token`; by default one is made
  tlsSecret: "" # a Secret with tls.crt, tls.key and ca.crt, for the Service's name
  networkPolicy:
    enabled: true
    taps: [] # peers beside the pods that have this release's `latentwatch/tap` label
    scrapers:
      - namespaceSelector: {}
        podSelector:
          matchLabels:
            app.kubernetes.io/name: prometheus

podMonitor:
  enabled: false
  labels: {} # kube-prometheus-stack selects by `release: ITS-NAME`
  interval: 30s
prometheusRule:
  enabled: false # for one release in a cluster: the rules cover every model
  labels: {}
  runbookUrl: docs/runbooks.md
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
