<?xml version="1.0" encoding="UTF-8"?>
{% macro party(role) %}
    <{{ role }}>
      <individualName><surName>{{ project.contact }}</surName></individualName>
  {% if project.organization %}
      <organizationName>{{ project.organization }}</organizationName>
  {% endif %}
  {% if project.email %}
      <electronicMailAddress>{{ project.email }}</electronicMailAddress>
  {% endif %}
    </{{ role }}>
{% endmacro %}
<eml:eml xmlns:eml="eml://ecoinformatics.org/eml-2.1.1" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
    xsi:schemaLocation="eml://ecoinformatics.org/eml-2.1.1 http://rs.gbif.org/schema/eml-gbif-profile/1.1/eml.xsd"
    packageId="{{ package_id }}" system="http://gbif.org" scope="system" xml:lang="en">
  <dataset>
    <title>{{ project.project }}</title>
{{ party("creator") }}{{ party("metadataProvider") }}    <pubDate>{{ last }}</pubDate>
    <language>en</language>
    <abstract>
      <para>Insects photographed at light traps. An event is one trap's night, from noon to noon, with the hours that it was watched. An occurrence is one insect's stay on the sheet, and one that is away for over half a minute counts again. Names that a model gave are marked as unverified. A visit without a name is given as Lepidoptera if it is a moth, and otherwise as Insecta.</para>
{% for note in notes %}
      <para>{{ note }}</para>
{% endfor %}
    </abstract>
{% if license %}
    <intellectualRights>
      <para>This work is licensed under <ulink url="{{ license }}"><citetitle>{{ project.data_license }}</citetitle></ulink>.</para>
    </intellectualRights>
{% endif %}
    <coverage>
      <geographicCoverage>
        <geographicDescription>The traps' positions</geographicDescription>
        <boundingCoordinates>
          <westBoundingCoordinate>{{ box.west }}</westBoundingCoordinate>
          <eastBoundingCoordinate>{{ box.east }}</eastBoundingCoordinate>
          <northBoundingCoordinate>{{ box.north }}</northBoundingCoordinate>
          <southBoundingCoordinate>{{ box.south }}</southBoundingCoordinate>
        </boundingCoordinates>
      </geographicCoverage>
      <temporalCoverage>
        <rangeOfDates>
          <beginDate><calendarDate>{{ first }}</calendarDate></beginDate>
          <endDate><calendarDate>{{ last }}</calendarDate></endDate>
        </rangeOfDates>
      </temporalCoverage>
    </coverage>
{{ party("contact") }}    <methods>
      <methodStep><description><para>A camera photographed a lit sheet at intervals. pstn found the insects, linked them over time into visits, and named them with {{ models | map(attribute="name") | unique | join("; ") }}. A model names only the taxa that it was trained on, so the absence of any other says nothing. Each event's targetTaxonomicScope lists them.</para></description></methodStep>
    </methods>
  </dataset>
</eml:eml>
