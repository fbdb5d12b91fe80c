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
  - mkdocstrings:
      handlers:
        python:
          paths: [../..]
          options:
            allow_inspection: false
            docstring_section_style: list
            # The signature gives the types, so a docstring need not.
            docstring_options: {warn_missing_types: false}
            extensions: [../../docs/site/hide_internal.py]
            filters: ["!^_"]
            heading_level: 1
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
