apiVersion: apps/v1
kind: Deployment
metadata:
  name: capstan
spec:
  replicas: 1
  template:
    metadata:
      annotations:
        kubectl.kubernetes.io/default-container: manager
    spec:
      serviceAccountName: capstan
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
      containers:
        - name: manager
          image: capstan
          imagePullPolicy: IfNotPresent
          args:
            - --leader-elect
            - --leader-election-namespace=$(POD_NAMESPACE)
            - --webhook-cert-dir=/etc/capstan/webhook
          env:
            - name: POD_NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
          ports:
            - {name: health, containerPort: 9440}
            - {name: metrics, containerPort: 8080}
            - {name: webhook, containerPort: 9443}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
            failureThreshold: 6
          # No limits: use grows with the fleet, and an operator killed for its size repairs nothing.
          resources:
            # The CPU is a share of a busy node, enough to keep the Lease there. An idle operator uses far less.
            # Each provider's memory is for 100 clusters, by docs/operations.md.
            requests: {cpu: 100m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: webhook-certificate, mountPath: /etc/capstan/webhook, readOnly: true}
      volumes:
        - name: webhook-certificate
          secret: {secretName: CERTIFICATE}
