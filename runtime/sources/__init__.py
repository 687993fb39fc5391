"""Where frames come from: files, folders, videos and cameras."""
