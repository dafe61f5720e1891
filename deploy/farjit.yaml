# Replicas of `farjit serve`, and a Valkey for them to share. docs/server.md says how to use it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: farjit
spec:
  replicas: 2
  selector:
    matchLabels: {app: farjit}
  template:
    metadata:
      labels: {app: farjit}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9090"
    spec:
      automountServiceAccountToken: false
      # The pause before SIGTERM, the drain, and a little more.
      terminationGracePeriodSeconds: 320
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: farjit
          image: farjit
          args:
            - --listen=$(POD_IP):7000
            - --metrics=$(POD_IP):9090
            - --identity=/keys/server.pem
            - --cache-url=redis://farjit-store:6379
            - --compile-slots=2
            - --memory=2G
            - --drain-timeout=300
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: farjit, containerPort: 7000}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          # The Service goes on sending clients for a moment after a pod is told to stop.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: "2", memory: 3Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: /keys, readOnly: true}
      volumes:
        - name: keys
          secret: {secretName: farjit-identity, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: farjit
spec:
  selector: {app: farjit}
  ports:
    - {name: farjit, port: 7000, targetPort: farjit}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: farjit-store
spec:
  replicas: 1
  selector:
    matchLabels: {app: farjit-store}
  template:
    metadata:
      labels: {app: farjit-store}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:8
          args: [valkey-server, --save, "", --maxmemory, 1gb, --maxmemory-policy, allkeys-lru]
          ports:
            - {name: store, containerPort: 6379}
          resources:
            requests: {cpu: 100m, memory: 1Gi}
            limits: {memory: 1536Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: farjit-store
spec:
  selector: {app: farjit-store}
  ports:
    - {name: store, port: 6379, targetPort: store}
---
# Entries are authenticated but not encrypted, so only the servers may reach them.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: farjit-store
spec:
  podSelector:
    matchLabels: {app: farjit-store}
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: farjit}
