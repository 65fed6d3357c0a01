# The templates name a model that is yours to supply, so `pytest specs/` leaves them out.
collect_ignore = ["templates"]
