# Health checks for Argo CD. Merge them into its ConfigMap:
#   kubectl --namespace argocd patch configmap argocd-cm --patch-file argocd-cm.yaml
data:
  resource.customizations.health.controlplane.cluster.x-k8s.io_CapstanControlPlane: |
    local status = obj.status or {}
    local activity = (status.capstan or {}).activity or ""
    ---@type table<string, {status: string?, message: string?}>
    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    ---@param name string
    ---@param value string
    ---@return boolean
    local function is(name, value)
      return (conditions[name] or {}).status == value
    end

    if is("Paused", "True") then
      return {status = "Suspended", message = activity}
    end
    if status.observedGeneration ~= obj.metadata.generation or not is("Initialized", "True") then
      return {status = "Progressing", message = activity}
    end
    if is("Available", "False") then
      return {status = "Degraded", message = conditions.Available.message}
    end
    for _, work in ipairs({"RollingOut", "ScalingUp", "ScalingDown", "Remediating"}) do
      if is(work, "True") then
        return {status = "Progressing", message = activity}
      end
    end
    for _, health in ipairs({"EtcdClusterHealthy", "ControlPlaneComponentsHealthy"}) do
      if is(health, "False") then
        return {status = "Degraded", message = conditions[health].message}
      end
    end
    return {status = "Healthy", message = activity}
  resource.customizations.health.controlplane.cluster.x-k8s.io_CapstanRestore: |
    for _, condition in ipairs((obj.status or {}).conditions or {}) do
      if condition.type == "Completed" then
        local ends = {Completed = "Healthy", Refused = "Degraded"}
        return {status = ends[condition.reason] or "Progressing", message = condition.message}
      end
    end
    return {status = "Progressing", message = ""}
