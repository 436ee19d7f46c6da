"""Where samples come from: procfs and sysfs, the pods' cgroups, and the kubelet."""
