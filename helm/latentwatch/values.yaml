# docs/deploying.md explains the choices.

# sidecar: a monitor in each vLLM pod, over a Unix socket. shared: one monitor for all pods, over authenticated TCP.
topology: sidecar

# For the monitor and the tap alike; monitor.image and tap.image change one of them alone.
image:
  repository: latentwatch # a published chart names the published image; from a checkout, name your own build
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# Before an upgrade replaces anything, a Job pulls the images and validates the settings.
check:
  enabled: true
  timeout: 180 # seconds, pulls included; keep it below Helm's --timeout

# On OpenShift the pods get no user or group id, since it assigns its own. auto looks for OpenShift's API.
openshift: auto

# A stock vLLM with the tap. Turn it off to attach to pods of your own.
vllm:
  enabled: true
  image: vllm/vllm-openai:v0.36.0
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  args: []
  replicas: 1 # null under an autoscaler
  # This needs no spare GPU. With one, maxSurge: 1 and maxUnavailable: 0 keep even a single replica serving.
  rollingUpdate:
    maxSurge: 0
    maxUnavailable: 1
  progressDeadlineSeconds: 3900 # a pod may take an hour to start
  drainSeconds: 60 # for the requests under way when a pod is stopped
  env: [] # these replace the chart's own of the same name
  apiKeySecret: "" # a Secret with the key `key`; the canaries use it too
  cacheClaim: "" # a claim for downloaded models and compiled graphs; ReadWriteMany for several replicas
  # Without a request or limit of yours for them, it requests one core and 4Gi of memory.
  resources:
    limits:
      nvidia.com/gpu: 1
  runtimeClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  serviceAccountName: ""
  podAnnotations: {}
  podLabels: {}

# With vllm.enabled=false: your own vLLM pods in this namespace. A shared monitor admits them and sends them canaries.
attached:
  selector: {} # their labels
  port: 8000 # Prometheus finds it only if the pods declare it

tap:
  image: {} # repository and tag. With both fixed here, a change of `image` restarts no vLLM beside a shared monitor
  sampleRate: 10 # requests a second, for each engine
  answerRate: 1000 # tokens a second for following those to their ends; 0 is none
  layers: [] # beside the final one; by default those at 1/4, 1/2 and 3/4 of the depth
  callers: plain # who sent a request, from OpenAI's `user`: plain, hashed, or "off"
  keywords: false # send words of the prompts to the monitor, for incidents' keywords; see docs/operating.md

# In the shared topology, no change here or to its pod under `shared` restarts vLLM.
monitor:
  image: {} # repository and tag; the tag VERSION-torch has what the deep signals need
  # With either of these, it learns just that, and gives only notices meanwhile. Without, it alerts while it learns for a day.
  learnFor: null # seconds; 86400 if only learnRequests is given
  learnRequests: null # 3000 if only learnFor is given
  alertAfter: 300
  falseNoticesPerDay: 1
  without: [] # detectors to turn off, such as attack; they then page nobody
  canaries:
    enabled: true # false also turns the detector `model` off
    urls: [] # by default the pod's own vLLM; in the shared topology, every pod of this chart's or of attached.selector
    skip: [] # of long_context, full_context, decode, cache, reply and adapters; cache where prefix caching is off
  # Built through the canaries' URLs, once for each revision; docs/getting-started.md says what that costs vLLM.
  signatures:
    enabled: true
    rate: 2 # requests a second, one at a time
  # Where people reach the monitor's page, for the links in alerts. By default its address within the cluster.
  # Each sidecar has its own page: $(POD_NAME) and $(POD_IP) stand for its pod's.
  externalUrl: ""
  # A Secret with the keys read-token, operator-token and state-key; by default one is made, and kept.
  accessSecret: ""
  env: [] # any other setting of docs/settings.md
  # For four layers of width 4,096; docs/figures.md has the measurements.
  resources:
    requests:
      cpu: 200m
      memory: 2Gi
    limits:
      memory: 2Gi

# Baselines, incidents, and learning under way. It is kept when the release is removed.
storage:
  existingClaim: ""
  accessMode: ReadWriteOnce # several sidecars need ReadWriteMany, and so does a standby on another node
  size: 5Gi
  storageClassName: ""

# Secrets with the key `url`, since such a URL often carries a signature.
baseline:
  urlSecret: "" # watch against the baseline there and learn nothing; sidecars then need no volume
  publishSecret: "" # PUT each learned baseline there

sidecar:
  networkPolicy:
    enabled: true
    scrapers: # who may reach the monitor's port, for its metrics and its page
      - namespaceSelector: {}
        podSelector:
          matchLabels:
            app.kubernetes.io/name: prometheus
    openOtherPorts: true # to everyone. Policies add up, so set it to false if one of yours says who may reach vLLM

shared:
  standby: false # a second monitor that takes over; see docs/deploying.md
  tokenSecret: "" # a Secret with the key `token`; by default one is made, and kept when the release is removed
  tls: null # on, unless this is false, as where a mesh encrypts
  tlsSecret: "" # a Secret with tls.crt, tls.key and ca.crt, for the Service's name; by default one is made for ten years
  networkPolicy:
    enabled: true
    taps: [] # peers beside the pods that have this release's `latentwatch/tap` label or match attached.selector
    scrapers:
      - namespaceSelector: {}
        podSelector:
          matchLabels:
            app.kubernetes.io/name: prometheus
  # The monitor's pod.
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""
  serviceAccountName: ""
  podAnnotations: {}
  podLabels: {}

podMonitor:
  enabled: false
  labels: {} # kube-prometheus-stack selects by `release: ITS-NAME`
  interval: 30s
prometheusRule:
  enabled: false # for one release in a cluster, since the rules cover every model
  namespaced: false # true limits them to this namespace, for one release in each
  labels: {}
  runbookUrl: "" # your copy of docs/runbooks.md; by default the one on the monitor's page
alertmanagerConfig:
  enabled: false # the rules by which a changed model silences the drift that it causes, in this namespace
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
