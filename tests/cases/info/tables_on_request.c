// A program can start every device and print its mappings without any setting.
// SAYS: device 0 info: 0x\w{16} 0x\w{16} 32       2           0            levels at .*device 3 info: [^\n]*table empty
void __tgt_rtl_init(void), __tgt_init_all_rtls(void), __tgt_rtl_deinit(void), ompx_dump_mapping_tables(void);

int main(void) {
  int levels[8];
  __tgt_rtl_init();
  __tgt_init_all_rtls();
#pragma omp target enter data map(alloc : levels)
#pragma omp target data map(alloc : levels)
  ompx_dump_mapping_tables();
  __tgt_rtl_deinit();
}
