resources: [cluster.yaml]
configurations: [references.yaml]
