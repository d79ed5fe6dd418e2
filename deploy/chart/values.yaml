# standalone runs all of core. infrastructure runs only its bridge, beside upstream Cluster API.
mode: standalone
# Tells apart the Poolwrights that share a cloud account. It is in every pool's owner tag: never change it.
installation: default
# NAMESPACE/NAME of the Cluster whose Nodes are in this very cluster, if there is one.
selfCluster: ""
# Lets core patch that cluster's Pods, which a DisruptionPolicy with surgeSingleReplicas needs.
selfClusterSurge: false

image:
  # Where you pushed the images: <registry>/poolwright-core and so on.
  registry: localhost
  # Empty is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

log:
  level: info
  format: json

tracing:
  # An OTLP/gRPC collector, such as http://collector.monitoring:4317. Empty sends no traces.
  endpoint: ""

tls:
  certificateLifetime: 2160h
  certManager:
    # Have cert-manager issue the certificates, in place of core.
    enabled: false
    # {name, kind, group} of an issuer that fills in ca.crt. Empty makes an authority for Poolwright alone.
    issuerRef: {}

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may read metrics. Empty is anyone.
  metricsFrom: []

# Objects for the Prometheus Operator.
monitoring:
  podMonitor: false
  prometheusRule: false
  # A ConfigMap with the dashboard, labelled for Grafana's sidecar.
  grafanaDashboard: false
  labels: {}

# core, aws, azure and hosts each also take: image (a whole reference), extraArgs, env, envFrom,
# volumes, volumeMounts, nodeSelector, tolerations, affinity, priorityClassName, podLabels, podAnnotations
# and serviceAccountAnnotations.
core:
  replicas: 2
  # How often a pool at rest is compared with its cloud.
  pollInterval: 30s
  # How long the first new node of a rollout must stay healthy, unless a DisruptionPolicy says otherwise.
  soak: 5m
  # Each gets a Deployment and a lease of its own: [{name: a, namespace: team-a}, {name: b, watchFilter: b}].
  # They must not overlap. Empty is one shard for everything.
  shards: []
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}

aws:
  enabled: false
  # The namespaces that may use the provider's own cloud identity: names, or "*".
  allowedNamespaces: []
  # infrastructure.poolwright.dev where upstream's AWS provider owns these kinds already. Cannot be changed.
  group: infrastructure.cluster.x-k8s.io
  # The role for IRSA. EKS Pod Identity needs none.
  roleArn: ""
  # For requests that name no region.
  region: ""
  # Make and delete the IAM roles of EKS node groups, and the access entries of nodes.
  enableIAM: false
  # Let those roles take the policies that a manifest lists.
  allowAdditionalRoles: false
  replicas: 2
  # An old pod stays until its successor has been ready for this long: the time that DNS is cached for.
  minReadySeconds: 30
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}

azure:
  enabled: false
  allowedNamespaces: []
  group: infrastructure.cluster.x-k8s.io
  # The identity for Azure Workload Identity.
  clientId: ""
  tenantId: ""
  # For requests that name no subscription.
  subscriptionId: ""
  # Reports Azure's Scheduled Events on the nodes of this cluster. AKS needs none. See docs/azure.md.
  nodeAgent:
    enabled: false
    # It must allow Pods on the host's network.
    namespace: kube-system
    nodeSelector: {}
    resources:
      requests: {cpu: 5m, memory: 16Mi}
      limits: {memory: 64Mi}
  replicas: 2
  minReadySeconds: 30
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}

# Your own hosts, over SSH. It has no identity of its own: each HostInventory brings its key.
hosts:
  enabled: false
  group: infrastructure.cluster.x-k8s.io
  replicas: 2
  minReadySeconds: 30
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}

# Providers that you deploy yourself, by name. Each is the spec of a Provider, and may add
# certificateSecret: a Secret in this namespace in which to keep a certificate for its endpoint.
#   metal:
#     endpoint: metal.poolwright-system.svc:7001
#     kinds: [{kind: MetalPool, type: Pool}]
#     allowedNamespaces: ["*"]
#     certificateSecret: metal-tls
providers: {}
