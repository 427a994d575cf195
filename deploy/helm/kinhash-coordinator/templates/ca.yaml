{{- if .Values.tls.ca }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-ca
  labels: {{- include "kinhash.labels" . | nindent 4 }}
data:
  ca.pem: {{ quote .Values.tls.ca }}
{{- end }}
