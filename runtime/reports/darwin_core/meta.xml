<?xml version="1.0" encoding="UTF-8"?>
<archive xmlns="http://rs.tdwg.org/dwc/text/" metadata="eml.xml">
{% for table, columns in tables.items() %}
  {% set kind = "core" if loop.first else "extension" %}
  <{{ kind }} rowType="http://rs.tdwg.org/dwc/terms/{{ table | capitalize }}" encoding="UTF-8" fieldsTerminatedBy="," fieldsEnclosedBy="&quot;" linesTerminatedBy="\r\n" ignoreHeaderLines="1">
    <files><location>{{ table }}.csv</location></files>
    <{{ "id" if loop.first else "coreid" }} index="0"/>
  {% for column in columns %}
    <field index="{{ loop.index0 }}" term="{{ "http://purl.org/dc/terms/" if column in dublin_core else "http://rs.tdwg.org/dwc/terms/" }}{{ column }}"/>
  {% endfor %}
  </{{ kind }}>
{% endfor %}
</archive>
