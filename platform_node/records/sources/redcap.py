"""REDCap's data dictionary, and the columns by which its exports tell a record's rows apart."""

EVENT_COLUMNS = ("redcap_event_name", "redcap_repeat_instrument", "redcap_repeat_instance")
