"""What both sides keep on disk: databases, the audit log, whole files and backups."""
