"""A Darwin Core Archive of sampling events, as GBIF takes it: https://dwc.tdwg.org/text/"""
