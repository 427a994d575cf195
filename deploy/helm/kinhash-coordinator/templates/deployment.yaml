{{- $tls := .Values.tls }}
{{- $console := .Values.console }}
{{- if and $tls.ca $tls.publicCa }}
{{- fail "Set tls.ca or tls.publicCa, not both." }}
{{- end }}
{{- if and $tls.secret (not (or $tls.ca $tls.publicCa)) }}
{{- fail "With tls.secret, say what nodes should trust: set tls.ca or tls.publicCa." }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "kinhash.labels" . | nindent 4 }}
spec:
  # One coordinator holds the database's lock, so the old pod must stop before the new one starts.
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: {{- include "kinhash.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "kinhash.labels" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: coordinator
          image: {{ required "Set image.repository to where you pushed the image." .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          env:
            - name: KINHASH_ADDRESS
              value: {{ required "Set address to the host:port that nodes will dial." .Values.address | quote }}
            - name: KINHASH_DATABASE_URL
              valueFrom:
                secretKeyRef:
                  name: {{ required "Set database.secret to a Secret that holds the PostgreSQL URL." .Values.database.secret | quote }}
                  key: {{ .Values.database.key | quote }}
            - name: KINHASH_MONITOR
              value: 0.0.0.0:9100
            {{- if $tls.ca }}
            - name: KINHASH_CA_FILE
              value: /etc/kinhash/ca/ca.pem
            {{- end }}
            {{- if $tls.publicCa }}
            - name: KINHASH_PUBLIC_CA
              value: "true"
            {{- end }}
            {{- if $tls.secret }}
            - name: KINHASH_TLS_CERT
              value: /etc/kinhash/tls/tls.crt
            - name: KINHASH_TLS_KEY
              value: /etc/kinhash/tls/tls.key
            {{- end }}
            {{- if $console.tlsSecret }}
            - name: KINHASH_CONSOLE
              value: 0.0.0.0:7444
            - name: KINHASH_CONSOLE_CERT
              value: /etc/kinhash/console/tls.crt
            - name: KINHASH_CONSOLE_KEY
              value: /etc/kinhash/console/tls.key
            {{- end }}
            {{- with $console.url }}
            - name: KINHASH_CONSOLE_URL
              value: {{ quote . }}
            {{- end }}
          ports:
            - {name: nodes, containerPort: 7443}
            - {name: console, containerPort: 7444}
            - {name: monitor, containerPort: 9100}
          # A start merges every index, and may migrate the database first.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: home, mountPath: /var/lib/kinhash}
            - {name: tmp, mountPath: /tmp}
            - {name: out, mountPath: /out}
            {{- if $tls.ca }}
            - {name: ca, mountPath: /etc/kinhash/ca, readOnly: true}
            {{- end }}
            {{- if $tls.secret }}
            - {name: tls, mountPath: /etc/kinhash/tls, readOnly: true}
            {{- end }}
            {{- if $console.tlsSecret }}
            - {name: console, mountPath: /etc/kinhash/console, readOnly: true}
            {{- end }}
      volumes:
        # All state is in PostgreSQL. The home holds only a lock and the key for `kubectl exec` commands.
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: out, emptyDir: {}}
        {{- if $tls.ca }}
        - name: ca
          configMap:
            name: {{ .Release.Name }}-ca
        {{- end }}
        {{- with $tls.secret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
        {{- end }}
        {{- with $console.tlsSecret }}
        - name: console
          secret:
            secretName: {{ quote . }}
        {{- end }}
