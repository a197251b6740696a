# Set the image, the brokers and the user, then:
#   kubectl create secret generic gyrec --from-literal=api-key=... --from-literal=kafka-password=...
#   kubectl apply -f deploy/kubernetes.yml
apiVersion: v1
kind: ConfigMap
metadata: {name: gyrec}
data:
  gyrec.toml: |
    [kafka]
    sasl = "SCRAM-SHA-512"
    username = "gyrec"
    password = "${file:/run/secrets/gyrec/kafka-password}"

    [store]
    memory = "2GB"

    [http]
    host = "0.0.0.0"
    api_key_file = "/run/secrets/gyrec/api-key"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: gyrec}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 50Gi}} # for three stores: the live one, the last, and a replay
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gyrec}
spec:
  replicas: 1
  # A new pod serves on standby beside the old one, and takes over the learning when that one stops.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  selector: {matchLabels: {app: gyrec}}
  template:
    metadata: {labels: {app: gyrec}}
    spec:
      affinity:
        podAffinity: # the volume is on one node
          requiredDuringSchedulingIgnoredDuringExecution:
            - {labelSelector: {matchLabels: {app: gyrec}}, topologyKey: kubernetes.io/hostname}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, fsGroup: 10001, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: gyrec
          image: gyrec:0.1.0
          args: [run, "kafka://kafka:9093/impressions", --store, /data/store, --standby, --config, /etc/gyrec/gyrec.toml]
          ports: [{name: http, containerPort: 8000}]
          resources: {requests: {cpu: "2", memory: 4Gi}, limits: {memory: 8Gi}} # with room for a replay
          env: # a request is no quota, so gyrec would otherwise start a thread for each core of the node
            - {name: GYREC_COMPUTE__THREADS, valueFrom: &cores {resourceFieldRef: {resource: requests.cpu}}}
            - {name: POLARS_MAX_THREADS, value: "1"}
            - {name: OMP_NUM_THREADS, valueFrom: *cores}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe: {httpGet: {path: /healthz, port: http}, failureThreshold: 60, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: http}, failureThreshold: 6, timeoutSeconds: 5}
          readinessProbe: {httpGet: {path: /readyz, port: http}, periodSeconds: 5, timeoutSeconds: 5}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/gyrec}
            - {name: secrets, mountPath: /run/secrets/gyrec}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: data, persistentVolumeClaim: {claimName: gyrec}}
        - {name: config, configMap: {name: gyrec}}
        - {name: secrets, secret: {secretName: gyrec}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: gyrec}
spec:
  selector: {app: gyrec}
  ports: [{name: http, port: 8000, targetPort: http}]
