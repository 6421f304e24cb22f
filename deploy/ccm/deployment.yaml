apiVersion: apps/v1
kind: Deployment
metadata:
  name: capstan-ccm
spec:
  replicas: 1
  # Two pods cannot share one node's ports.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    spec:
      serviceAccountName: capstan-ccm
      priorityClassName: system-cluster-critical
      # Neither the pod network nor the cluster's DNS works until this has run.
      hostNetwork: true
      dnsPolicy: Default
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
        - {key: node.cluster.x-k8s.io/uninitialized, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
      affinity:
        nodeAffinity:
          # The cloud's keys are safest away from users' pods.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      containers:
        - name: manager
          image: capstan
          imagePullPolicy: IfNotPresent
          args:
            - --config=/etc/capstan/config/config.yaml
            - --credentials-dir=/etc/capstan/credentials
          # Declared so that the scheduler keeps replicas apart.
          ports:
            - {name: health, containerPort: 10258}
          readinessProbe:
            httpGet: {host: 127.0.0.1, path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {host: 127.0.0.1, path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 50m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/capstan/config, readOnly: true}
            - {name: credentials, mountPath: /etc/capstan/credentials, readOnly: true}
      volumes:
        - name: config
          configMap: {name: capstan-ccm}
        - name: credentials
          secret: {secretName: capstan-ccm}
