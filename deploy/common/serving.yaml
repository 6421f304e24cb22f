# The words in capitals are filled in by wiring/, once the provider's names are known.
apiVersion: v1
kind: Service
metadata:
  name: capstan
spec:
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: capstan
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: capstan-webhook
spec:
  secretName: CERTIFICATE
  dnsNames: [SERVICE.NAMESPACE.svc]
  issuerRef: {kind: Issuer, name: ISSUER}
  # The pod sees a renewed certificate up to a minute after the API server gets the new CA bundle.
  # With the same key and subject, the old certificate still verifies in that minute.
  commonName: capstan-webhook
  privateKey: {rotationPolicy: Never}
