"""Room that is free, or soon will be, and that is not for just any job. `reservations/` keeps room for later on."""
