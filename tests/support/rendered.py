"""Finds things in rendered manifests."""


def named(documents, kind, name):
    (found,) = (found for found in documents if (found["kind"], found["metadata"]["name"]) == (kind, name))
    return found


def pod_of(documents, name=None):
    """Gives the pod template of the Deployment of that name, or of the only one."""
    deployments = (found for found in documents if found["kind"] == "Deployment")
    (template,) = (found["spec"]["template"] for found in deployments if name in (None, found["metadata"]["name"]))
    return template


def containers_of(template):
    return {found["name"]: found for key in ("initContainers", "containers") for found in template["spec"].get(key, ())}


def variables_of(container):
    return {found["name"]: found.get("value") for found in container["env"]}


def values_at(content, key):
    """Lists the value of that key, wherever it is."""
    if isinstance(content, dict):
        return ([content[key]] if key in content else []) + values_at(list(content.values()), key)
    return [value for item in content for value in values_at(item, key)] if isinstance(content, list) else []


def images_of(content):
    return set(values_at(content, "image"))
