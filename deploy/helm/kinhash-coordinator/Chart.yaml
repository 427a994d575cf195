apiVersion: v2
name: kinhash-coordinator
description: The Kinhash coordinator, with its state in a PostgreSQL database that you provide
type: application
version: 0.2.0
appVersion: 0.2.0
