//! Line info is accepted, and changes nothing.

use crate::compile::{llvm_ir, ptx};
use crate::ffi::{Gpu, line};
use crate::harness::simulate;

/// Stores sin(0) + 7, by way of an inlined function. The file's name needs escapes.
const KERNEL: &str = r#"
declare float @__nv_sinf(float)

define internal float @inner(float %x) alwaysinline !dbg !5 {
  %sine = call float @__nv_sinf(float %x), !dbg !7
  %sum = fadd float %sine, 7.0, !dbg !7
  ret float %sum, !dbg !7
}

define ptx_kernel void @k(ptr %out) !dbg !4 {
  %x = load float, ptr %out, !dbg !6
  %y = call float @inner(float %x), !dbg !6
  store float %y, ptr %out, !dbg !8
  ret void, !dbg !8
}

!llvm.dbg.cu = !{!1}
!llvm.module.flags = !{!0}
!0 = !{i32 2, !"Debug Info Version", i32 3}
!1 = distinct !DICompileUnit(language: DW_LANG_C, file: !2, isOptimized: true, emissionKind: KIND)
!2 = !DIFile(filename: "a \22{heat}; //\C3\A9.json", directory: "C:\5C")
!3 = !DISubroutineType(types: !{})
!4 = distinct !DISubprogram(name: "k", file: !2, type: !3, spFlags: DISPFlagDefinition, unit: !1)
!5 = distinct !DISubprogram(name: "f", file: !2, type: !3, spFlags: DISPFlagDefinition, unit: !1)
!6 = !DILocation(line: 3, column: 9, scope: !4)
!7 = !DILocation(line: 12, column: 1, scope: !5)
!8 = !DILocation(line: 0, scope: !4)
"#;

fn assert_stores_seven(text: &str) {
    let gpu = Gpu::open(0);
    let module = gpu.load(text).unwrap();
    let out = gpu.upload(&[0_f32]);
    gpu.launch(module, "k", line(1, 1), &[out]).unwrap();
    assert_eq!(gpu.download::<f32>(out, 1), [7.0]);
}

#[test]
fn as_llvm_writes_it() {
    simulate(&[], || {
        for kind in ["DebugDirectivesOnly", "LineTablesOnly", "FullDebug"] {
            let text = llvm_ir(&KERNEL.replace("KIND", kind), "sm_80");
            assert!(text.contains(".loc") && text.contains(".file"), "{text}");
            assert_stores_seven(&text);
        }
    });
}

#[test]
fn in_the_other_forms_of_the_manual() {
    let kernel = ptx(".loc 1 3 9
        mov.b32 %r0, 0f40E00000;
        .loc 2 4 1, function_name $L__name + 2, inlined_at 1 3 9
        st.b32 [%out], %r0;");
    let sections = r#"
        .file 1 "one \" quote.json"
        .file 2 "dated.json", 1339013327, 64118
        .section .debug_str { $L__name: .b8 102, 0 }
        .section .debug_loc { }
        .section .debug_info { .b32 .debug_str+4 .b64 $L__name-$L__name }
        .func unused() { ret; }"#;
    let text = format!("{kernel}{sections}");
    simulate(&[], || assert_stores_seven(&text));
}
