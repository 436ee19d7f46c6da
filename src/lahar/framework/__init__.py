"""What plugins and users' actions are asked, shown and allowed, and what is done when one breaks its contract."""
