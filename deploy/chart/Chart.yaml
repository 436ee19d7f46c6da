apiVersion: v2
name: lahar
description: A batch scheduler for Kubernetes that reads Volcano's objects and configuration
type: application
version: 0.2.0
appVersion: 0.2.0
