__attribute__((visibility("default"))) const int plugin_is_loaded = 1;
