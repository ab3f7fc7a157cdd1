"""The pages of the coordinator and of a site. They show and call what the commands do."""
