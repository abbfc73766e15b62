# A job with a [parallel] table, on five pods: rank 0 drives, and the other four are its nodes.
# docs/launching.md explains it. Before you apply it:
#
# - put a secret into `stringData`, from `openssl rand -hex 32`;
# - name an image that has the `weft` command;
# - name a ReadWriteMany volume claim that holds job.toml and its data.
apiVersion: v1
kind: Secret
metadata:
  name: weft
stringData:
  secret: "" # Weft does not start with an empty one.
---
# Gives each pod the host name weft-INDEX.weft.
apiVersion: v1
kind: Service
metadata:
  name: weft
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: weft
---
apiVersion: batch/v1
kind: Job
metadata:
  name: weft
spec:
  completionMode: Indexed
  completions: 5 # These two and WEFT_SIZE must be equal.
  parallelism: 5
  backoffLimit: 20 # A failure of the driver counts once for each pod.
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weft
    spec:
      subdomain: weft
      restartPolicy: OnFailure
      terminationGracePeriodSeconds: 120 # For the checkpoint after a SIGTERM.
      containers:
        - name: weft
          image: registry.example.org/weft:latest
          workingDir: /data
          command: [weft, train, job.toml]
          args:
            - --out=runs/first
            - --resume
            - --rendezvous=weft-0.weft:7700
            - --launch-timeout=1800 # Pods may wait for a machine, or for the image.
          env:
            - name: WEFT_SIZE
              value: "5"
            - name: WEFT_SECRET
              valueFrom:
                secretKeyRef: { name: weft, key: secret }
          resources:
            # A node uses as many threads as its limit has cores. For a GPU, add nvidia.com/gpu: 1.
            limits: { cpu: "4", memory: 8Gi }
          volumeMounts:
            - { name: data, mountPath: /data }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: weft-data }
