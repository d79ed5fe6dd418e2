# What upstream Cluster API's core needs in infrastructure mode. Its own role covers only the groups
# that end in cluster.x-k8s.io.
- apiGroups:
    - bootstrap.poolwright.dev
    - controlplane.poolwright.dev
    - infrastructure.poolwright.dev
  resources: ["*"]
  verbs: [get, list, watch, create, patch, update, delete]
