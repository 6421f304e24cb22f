# Health checks for Argo CD. Merge them into its ConfigMap:
#   kubectl --namespace argocd patch configmap argocd-cm --patch-file argocd-cm.yaml
data:
  resource.customizations.health.controlplane.cluster.x-k8s.io_CapstanControlPlane: |
    local os = require("os")
    local status = obj.status or {}
    local activity = (status.capstan or {}).activity or ""
    ---@type table<string, {status: string?, message: string?, lastTransitionTime: string?}>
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
    -- Argo CD prints a given time in the local zone, even when it is asked for UTC.
    local utc_as_local = os.time(os.date("!*t"))
    local five_minutes_ago = os.date("%Y-%m-%dT%H:%M:%SZ", utc_as_local - 300)
    ---@param name string
    ---@return boolean
    local function has_lasted(name)
      return conditions[name].lastTransitionTime < five_minutes_ago
    end
    for _, health in ipairs({"Available", "EtcdClusterHealthy", "ControlPlaneComponentsHealthy"}) do
      if is(health, "False") then
        -- A machine that is still starting fails these for a moment too.
        local is_fault = has_lasted(health) and has_lasted("Initialized")
        return {status = is_fault and "Degraded" or "Progressing", message = conditions[health].message}
      end
    end
    for _, work in ipairs({"RollingOut", "ScalingUp", "ScalingDown", "Remediating"}) do
      if is(work, "True") then
        return {status = "Progressing", message = activity}
      end
    end
    if not is("MachinesReady", "True") then
      return {status = "Progressing", message = (conditions.MachinesReady or {}).message}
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
