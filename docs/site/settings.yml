# Zensical's settings. build.py adds the navigation, and runs it in build/site/.
site_name: dsv4_stream
docs_dir: pages
site_dir: html
use_directory_urls: false

theme:
  font: false
  features: [content.code.copy, navigation.footer]

plugins:
  - search
