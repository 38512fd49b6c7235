# An example: two API processes, a Redis, and a worker for each GPU. PostgreSQL and an ingress with TLS are yours.
# docs/how-to/deploy.md says how to make the two secrets. Replace the images' names with those that you have built.
apiVersion: apps/v1
kind: Deployment
metadata: { name: kerneljudge-api }
spec:
  replicas: 2
  selector: { matchLabels: { app: kerneljudge-api } }
  template:
    metadata: { labels: { app: kerneljudge-api } }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: api
          image: kerneljudge-api
          args: ["api", "--host", "0.0.0.0"]
          env:
            - { name: KERNELJUDGE_LOG_FORMAT, value: json }
            - name: KERNELJUDGE_DATABASE_URL
              valueFrom: { secretKeyRef: { name: kerneljudge, key: database-url } }
            - name: REDIS_PASSWORD
              valueFrom: { secretKeyRef: { name: kerneljudge, key: redis-password } }
            - { name: KERNELJUDGE_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@kerneljudge-redis" }
          ports: [{ name: http, containerPort: 8000 }]
          readinessProbe: { httpGet: { path: /healthz, port: http }, periodSeconds: 2, timeoutSeconds: 5 }
          resources: { requests: { cpu: "1", memory: 1Gi }, limits: { memory: 4Gi } }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
apiVersion: v1
kind: Service
metadata: { name: kerneljudge-api }
spec:
  selector: { app: kerneljudge-api }
  ports: [{ port: 8000 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: kerneljudge-redis }
spec:
  selector: { matchLabels: { app: kerneljudge-redis } }
  template:
    metadata: { labels: { app: kerneljudge-redis } }
    spec:
      automountServiceAccountToken: false
      containers:
        - name: redis
          image: redis:7.2-alpine
          args: ["--save", "", "--requirepass", "$(REDIS_PASSWORD)"]
          env:
            - name: REDIS_PASSWORD
              valueFrom: { secretKeyRef: { name: kerneljudge, key: redis-password } }
---
apiVersion: v1
kind: Service
metadata: { name: kerneljudge-redis }
spec:
  selector: { app: kerneljudge-redis }
  ports: [{ port: 6379 }]
---
apiVersion: apps/v1
kind: Deployment
metadata: { name: kerneljudge-worker }
spec:
  replicas: 8
  strategy: { rollingUpdate: { maxSurge: 0, maxUnavailable: 25% } } # There is no spare GPU to start on.
  selector: { matchLabels: { app: kerneljudge-worker } }
  template:
    metadata: { labels: { app: kerneljudge-worker } }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120
      tolerations: [{ key: nvidia.com/gpu, operator: Exists }]
      containers:
        - name: worker
          image: kerneljudge-worker
          args: ["worker", "--device", "cuda"]
          env:
            - { name: KERNELJUDGE_URL, value: "http://kerneljudge-api:8000" }
            - { name: KERNELJUDGE_LOG_FORMAT, value: json }
            - { name: KERNELJUDGE_DRAIN_S, value: "100" }
            # A container sees all of its node's cores and memory.
            - { name: KERNELJUDGE_CONCURRENCY, value: "16" }
            - { name: KERNELJUDGE_MAX_BUILDS, value: "12" }
            - name: KERNELJUDGE_WORKER_TOKEN
              valueFrom: { secretKeyRef: { name: kerneljudge-worker, key: key } }
            - name: REDIS_PASSWORD
              valueFrom: { secretKeyRef: { name: kerneljudge, key: redis-password } }
            - { name: KERNELJUDGE_REDIS_URL, value: "redis://:$(REDIS_PASSWORD)@kerneljudge-redis" }
          livenessProbe:
            exec: { command: ["sh", "-c", "find $KERNELJUDGE_HEALTH_FILE -newermt '20 seconds ago' | grep -q ."] }
            initialDelaySeconds: 180
            failureThreshold: 12
          resources: { requests: { cpu: "16" }, limits: { memory: 128Gi, nvidia.com/gpu: 1 } }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
# Behind the sandbox: a worker's pod reaches the API, Redis and DNS, and nothing reaches it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: { name: kerneljudge-worker }
spec:
  podSelector: { matchLabels: { app: kerneljudge-worker } }
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - podSelector: { matchLabels: { app: kerneljudge-api } }
        - podSelector: { matchLabels: { app: kerneljudge-redis } }
    - to: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: kube-system } } }]
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
