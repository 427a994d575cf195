"""Drafts a study from an export or a form. A study is shared, so a draft holds no patient's data."""
