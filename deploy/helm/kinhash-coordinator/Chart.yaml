apiVersion: v2
name: kinhash-coordinator
description: The Kinhash coordinator, with its state in a PostgreSQL database that you provide
type: application
version: 0.1.0
appVersion: 0.1.0
