"""What people read and pass on: the cluster report, a study's review, and the audit log."""
