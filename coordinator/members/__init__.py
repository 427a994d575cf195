"""Who is in the federation and in each study, and who is online."""
