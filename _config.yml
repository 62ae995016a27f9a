title: Inside an Inference Accelerator
author: The maialab authors
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [".*", _build, build, node_modules, "**.ipynb_checkpoints"]

# The site is built from the notebooks' stored outputs. `make refresh` updates those.
execute:
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [dollarmath]

html:
  favicon: web/static/favicon.svg
  home_page_in_navbar: true
  extra_footer: An independent teaching model, built from public information. It is not Microsoft's SDK.

# Set the url, such as https://github.com/OWNER/NAME, and run `make refresh`. The chapters then get Colab and Binder
# links, and a first cell that installs the package from there if it is missing.
repository:
  url: ""
  branch: main

launch_buttons:
  binderhub_url: ""
  colab_url: ""

sphinx:
  extra_extensions: [sphinx.ext.autodoc, sphinx.ext.napoleon]
  local_extensions:
    maialab_book: web
  recursive_update: true
  config:
    language: en
    html_context:
      default_mode: auto
    html_theme_options:
      navbar_persistent: []
    # Explorers have an element of their own, so the widget manager is not loaded.
    nb_ipywidgets_js: {}
    # The manual links to headings, as GitHub does.
    myst_heading_anchors: 3

    # The API reference. Docstrings put code between single backticks, and types are left to editors.
    default_role: literal
    autodoc_default_options:
      members: true
      undoc-members: true
      inherited-members: object, tuple, BaseException
    autodoc_member_order: bysource
    autodoc_typehints: none
    autodoc_preserve_defaults: true
    add_module_names: false
    toc_object_entries_show_parents: hide
    napoleon_use_param: false
    napoleon_custom_sections: [[Attributes, params_style]]
