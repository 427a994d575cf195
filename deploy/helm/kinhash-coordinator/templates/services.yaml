apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "kinhash.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  {{- if ne .Values.service.type "ClusterIP" }}
  # Rate limits then see each node's real address.
  externalTrafficPolicy: Local
  {{- end }}
  selector: {{- include "kinhash.selector" . | nindent 4 }}
  ports:
    - {name: tls-nodes, port: {{ .Values.service.port }}, targetPort: nodes}
{{- if .Values.console.tlsSecret }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-console
  labels: {{- include "kinhash.labels" . | nindent 4 }}
spec:
  selector: {{- include "kinhash.selector" . | nindent 4 }}
  ports:
    - {name: https, port: 7444, targetPort: console}
{{- end }}
