# Copies a provider's final names to the references that kustomize does not follow by itself.
apiVersion: builtin
kind: ReplacementTransformer
metadata:
  name: wiring
replacements:
  - source: {kind: Service, fieldPath: metadata.name}
    targets:
      - select: {kind: Certificate}
        fieldPaths: [spec.dnsNames.0]
        options: {delimiter: ., index: 0}
      - select: {kind: CustomResourceDefinition, annotationSelector: cert-manager.io/inject-ca-from}
        fieldPaths: [spec.conversion.webhook.clientConfig.service.name]
      - select: {group: admissionregistration.k8s.io}
        fieldPaths: ["webhooks.*.clientConfig.service.name"]
  - source: {kind: Service, fieldPath: metadata.namespace}
    targets:
      - select: {kind: Certificate}
        fieldPaths: [spec.dnsNames.0]
        options: {delimiter: ., index: 1}
      - select: {kind: CustomResourceDefinition, annotationSelector: cert-manager.io/inject-ca-from}
        fieldPaths: [spec.conversion.webhook.clientConfig.service.namespace]
      - select: {group: admissionregistration.k8s.io}
        fieldPaths: ["webhooks.*.clientConfig.service.namespace"]
      - select: {annotationSelector: cert-manager.io/inject-ca-from}
        fieldPaths: ["metadata.annotations.[cert-manager.io/inject-ca-from]"]
        options: {delimiter: /, index: 0}
  - source: {kind: Issuer, fieldPath: metadata.name}
    targets:
      - select: {kind: Certificate}
        fieldPaths: [spec.issuerRef.name]
  - source: {kind: Certificate, fieldPath: metadata.name}
    targets:
      - select: {kind: Certificate}
        fieldPaths: [spec.secretName]
      - select: {kind: Deployment}
        fieldPaths: ["spec.template.spec.volumes.[name=webhook-certificate].secret.secretName"]
      - select: {annotationSelector: cert-manager.io/inject-ca-from}
        fieldPaths: ["metadata.annotations.[cert-manager.io/inject-ca-from]"]
        options: {delimiter: /, index: 1}
