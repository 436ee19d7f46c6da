apiVersion: v2
name: lahar
description: A batch scheduler for Kubernetes that reads Volcano's objects and configuration
type: application
version: 0.1.0
appVersion: 0.1.0
