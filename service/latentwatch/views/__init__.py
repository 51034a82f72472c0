"""What people read: the page, and the reports of commands."""
