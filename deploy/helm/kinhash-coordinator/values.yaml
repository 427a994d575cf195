# Required: the host:port that nodes dial. It is read at the first start; `kinhash coordinator move` changes it.
address: ""

database:
  # Required: a Secret that holds a URL like postgresql://user:password@host/name?sslmode=require
  secret: ""
  key: url

image:
  # Required: where you pushed the coordinator's image.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullSecrets: []

# With none of these, the coordinator is its own CA and renews its own certificate.
tls:
  # A kubernetes.io/tls Secret to present to nodes. A renewed one is used with no restart.
  secret: ""
  # What nodes trust, read at the first start: this CA (PEM), or the public CAs.
  ca: ""
  publicCa: false

service:
  type: LoadBalancer
  port: 7443
  annotations: {}

# With no Secret, the console is on the pod's loopback, for `kubectl port-forward`.
console:
  # A kubernetes.io/tls Secret. With it, the console gets a Service of its own inside the cluster.
  tlsSecret: ""
  # Its URL, if browsers reach it by another name or port than the certificate's and 7444.
  url: ""

resources:
  requests:
    cpu: 500m
    memory: 1Gi

podAnnotations:
  prometheus.io/scrape: "true"
  prometheus.io/port: "9100"
nodeSelector: {}
tolerations: []
