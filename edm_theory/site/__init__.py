"""Taking a model live at a new site: labels, certificates, monitoring and the browser's page."""
